from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too. A package may gather its own modules' names."""
    graph = grimp.build_graph("airflow_streams_provider", cache_dir=None)
    imports = {
        module: {
            other for other in graph.find_modules_directly_imported_by(module) if not module.startswith(f"{other}.")
        }
        for module in graph.modules
    }
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 400
