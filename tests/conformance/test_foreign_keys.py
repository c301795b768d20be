import pytest

from airflow_streams_provider import StreamError, Table
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run, warnings

from .features import ATOMIC_DROP, CYCLES, FOREIGN_KEYS, needs
from .tables import ITEMS, NEW, OLD, ids, make, on_mysqls, on_postgres, refused, rolled_back

pytestmark = needs(FOREIGN_KEYS)
MIRROR = {**UPSERT, "delete_missing": True}
DELETE = {**KEEP, "write_mode": "delete"}
# The table that each refers to, by its column n.
SHAPES = {"chain": {"a": "b", "b": "c", "c": None}, "self": {"a": "a"}, "cycle": {"a": "b", "b": "a", "c": "a"}}
BEFORE, AFTER = [(1, 3), (2, 1), (3, 2)], [(1, 4), (2, 2), (4, 5), (5, 1)]
MODES = {
    "refresh": (REFRESH, AFTER),
    "keep_readable": ({**REFRESH, "keep_readable": True}, AFTER),
    "not atomic": ({**REFRESH, "atomic": False}, AFTER),
    "upsert": (UPSERT, sorted([*AFTER, (3, 2)])),
    "mirror": (MIRROR, AFTER),
    "recreate": (RECREATE, AFTER),
}
every_shape = pytest.mark.parametrize("shape", ["chain", "self", pytest.param("cycle", marks=needs(CYCLES))])


def refer(parent, action=""):
    return f"FOREIGN KEY (n) REFERENCES {parent} (id) {action}"


def build(db, shape, rows, action=""):
    for name, parent in SHAPES[shape].items():
        make(db, rows, f"{ITEMS}, {refer(parent, action)}" if parent and db.engine == "sqlite" else ITEMS, name)
    for name, parent in SHAPES[shape].items():
        if parent and db.engine != "sqlite":
            db.run(f"ALTER TABLE {name} ADD {refer(parent, action)}")
    return db


def everything(db):
    return {name: db.all(name) for name in db.tables()}


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE"], ids=["plain", "cascading"])
@every_shape
def test_an_owner_can_write_any_shape_in_any_mode(new_db, target, shape, action):
    first, second = (build(new_db("sqlite"), shape, rows, action) for rows in (BEFORE, AFTER))
    owner = target.owner()
    run(first, owner)
    for mode, (options, expected) in MODES.items():
        run(second, owner, **options)
        assert everything(target) == dict.fromkeys(SHAPES[shape], expected), mode
        assert all(bool(target.foreign_keys(name)) == bool(parent) for name, parent in SHAPES[shape].items()), mode
        run(first, owner, **REFRESH)
    run(first, owner, **DELETE)
    assert everything(target) == {name: [] for name in SHAPES[shape]}
    for mode in ("append", "update", "replace"):
        run(first, owner, **KEEP, write_mode=mode, cascade=True)
        assert everything(target) == dict.fromkeys(SHAPES[shape], BEFORE), mode


@pytest.mark.parametrize("shape", ["chain", "cycle"])
@pytest.mark.parametrize("mode", ["refresh", "upsert", "mirror"])
def test_a_row_that_refers_to_nothing_fails_all_tables(new_db, target, shape, mode):
    source = build(new_db("sqlite"), shape, [*AFTER, (6, 99)])
    with rolled_back(build(target, shape, BEFORE)):
        run(source, target, **MODES[mode][0])


@needs(ATOMIC_DROP)
def test_a_new_table_is_not_published_with_a_broken_reference(new_db, target):
    with rolled_back(target):
        run(build(new_db("sqlite"), "self", [(1, 99)]), target)


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON DELETE SET NULL"])
def test_nothing_outside_the_selection_is_reached(source, target, action):
    make(source, NEW), make(target, OLD), make(target, [(1, 3), (2, 4)], f"{ITEMS}, {refer('t', action)}", "child")
    for options in (RECREATE, REFRESH, {**REFRESH, "atomic": False}, MIRROR, DELETE, {**KEEP, "write_mode": "replace"}):
        with refused(target, "child"):
            run(source, target, **options)
    run(source, target, **UPSERT)
    assert target.all("child") == [(1, 3), (2, 4)]


@pytest.mark.parametrize("options", [MIRROR, DELETE], ids=["mirror", "delete"])
def test_a_row_that_another_table_needs_is_not_deleted(source, target, options):
    make(source, NEW), make(target, OLD), make(target, [(1, 3), (2, 4)], f"{ITEMS}, {refer('t')}", "child")
    with rolled_back(target):
        run(source, target, **options)


@pytest.mark.parametrize(("options", "left"), [(REFRESH, []), (MIRROR, [1]), (DELETE, [2]), (RECREATE, [1, 2])])
def test_cascade_goes_ahead_and_says_what_it_takes(source, target, options, left):
    make(source, NEW), make(target, OLD)
    make(target, [(1, 3), (2, 4)], f"{ITEMS}, {refer('t', 'ON DELETE CASCADE')}", "child")
    assert "child" in warnings(run(source, target, **options, cascade=True))
    assert (ids(target, "child"), target.tables()) == (left, ["child", "t"])


@every_shape
def test_cascade_follows_every_shape(new_db, target, shape):
    source = make(new_db("sqlite"), [(1, 3)], name="a")
    build(target, shape, BEFORE, "ON DELETE CASCADE")
    run(source, target, **DELETE, cascade=True)
    left = {"chain": {"a": [2, 3], "b": [1, 2, 3], "c": [1, 2, 3]}}.get(shape, {name: [] for name in SHAPES[shape]})
    assert {name: ids(target, name) for name in target.tables()} == left


def test_a_cascade_does_not_take_rows_that_a_deleting_child_was_not_asked_for(source, target):
    make(source, [(3, 0)]), make(source, [(1, 3)], name="child"), make(target, OLD)
    make(target, [(1, 3), (2, 3)], f"{ITEMS}, {refer('t', 'ON DELETE CASCADE')}", "child")
    with refused(target, "child"):
        run(source, target, **UPSERT, tables=[Table("t", write_mode="delete"), "child"])


def test_a_child_can_be_refreshed_alone(source, target):
    make(source, [(1, 2)], name="child"), make(target, OLD), make(target, [(2, 3)], f"{ITEMS}, {refer('t')}", "child")
    run(source, target, **REFRESH)
    assert (target.all("child"), len(target.foreign_keys("child"))) == ([(1, 2)], 1)


@on_postgres
def test_a_view_stops_a_drop_but_not_a_refresh(source, target):
    make(source, NEW), make(target, OLD).run("CREATE VIEW v AS SELECT * FROM t")
    with refused(target, "view public.v"):
        run(source, target, **RECREATE)
    run(source, target, **REFRESH)
    assert target.all("v") == NEW
    assert "view public.v" in warnings(run(source, target, **RECREATE, cascade=True))


@on_mysqls
def test_an_account_that_cannot_see_dependants_sets_off_no_cascade(source, target):
    make(source, NEW), make(target, OLD), make(target, [(1, 4)], f"{ITEMS}, {refer('t', 'ON DELETE CASCADE')}", "child")
    account = target.account("GRANT ALL ON t TO {user}", "GRANT CREATE TEMPORARY TABLES ON {db}.* TO {user}")
    with refused(target, "can't see which tables refer"):
        run(source, account, **MIRROR)
    assert "can't see which tables refer" in warnings(run(source, account, **REFRESH))
    assert target.all("child") == [(1, 4)]


@on_mysqls
def test_a_swap_keeps_rows_that_an_unseen_database_refers_to(source, target, new_db):
    make(source, NEW), make(target, OLD)
    other = make(new_db(target.engine), [(1, 4)], f"{ITEMS}, {refer(f'{target.name}.t', 'ON DELETE CASCADE')}")
    owner = target.owner()
    with pytest.raises(StreamError, match="are kept in"):
        run(source, owner, **REFRESH)
    assert other.insert("t", [(2, 4)]).all("t") == [(1, 4), (2, 4)]
    other.run("DROP TABLE t")
    run(source, owner, **REFRESH)
    assert everything(target) == {"t": NEW}
