"""What Airflow reads when it discovers providers. Imports nothing."""


def get_provider_info() -> dict[str, object]:
    return {
        "package-name": "airflow-streams-provider",
        "name": "Streams",
        "description": "Move tables between databases under a schema policy and a write mode.",
        "operators": [{"integration-name": "Streams", "python-modules": ["airflow_streams_provider.operators"]}],
    }
