"""Which cases `make test` leaves to `make soak`, to stay quick. It runs the same ones each time."""

import platform
import re
import zlib
from collections import defaultdict

# These take too long for `make test`, which has a quicker relative of each.
SOAK_ONLY = re.compile(
    "|".join(
        [
            r"test_sample_loads_and_refreshes.*mysql",
            r"test_a_long_transaction_is_applied_in_parts.*(mysql|standard)",
            r"test_memory_does_not_grow_with_the_table\[(generic|plain)",
            r"test_memory_does_not_grow_with_a_transaction\[mariadb",
            r"test_a_retry_after_a_kill_at_any_point_equals_a_clean_run\[generic-standard-not atomic",
            r"test_an_owner_can_write_any_shape_in_any_mode.*mysql",
            r"test_random_tables_survive_create_refresh_and_upsert.*mysql",
            r"test_a_split_load_ends_equal_though_one_of_two_celery_workers_is_killed",
        ]
    )
)
# Of the cases of each of these slow tests, one in so many is run.
SHARES = {
    "test_a_retry_after_a_kill_at_any_point_equals_a_clean_run": 6,
    "test_an_owner_can_write_any_shape_in_any_mode": 6,
    "test_memory_does_not_grow_with_the_table": 6,
    "test_under_evolve_the_replica_follows": 6,
    "test_a_parallel_or_split_load_equals_a_plain_one": 4,
    "test_a_retry_after_a_kill_at_any_point_of_a_parallel_load_equals_a_clean_run": 4,
    "test_a_task_for_each_phase_gives_what_one_task_gives_even_when_retried_and_cleared": 4,
    "test_an_application_loads_validates_and_is_recreated": 4,
    "test_an_overridden_type_takes_what_fits_and_names_what_does_not": 4,
    "test_every_batch_size_gives_the_same_rows": 4,
    "test_other_policies_stop_at_the_commit_before_and_print_the_way_on": 4,
    "test_random_tables_survive_create_refresh_and_upsert": 4,
    "test_the_policy_and_the_mode_decide_the_outcome": 4,
    "test_the_result_depends_on_neither_path_nor_batch_size": 4,
    "test_the_target_equals_the_source_after_any_history": 4,
    "test_a_value_that_children_refer_to_passes_from_a_deleted_row_to_a_kept_one": 3,
    "test_every_read_sees_the_total_through_kills_and_crashes": 3,
    "test_every_type_arrives_exactly_through_a_query_and_a_view": 3,
    "test_a_batch_takes_few_statements_whatever_it_holds": 2,
    "test_a_first_run_that_is_killed_at_any_commit_is_finished_by_the_next": 2,
    "test_a_key_that_repeats_for_a_moment_loses_no_row": 2,
    "test_a_key_that_the_source_lacks_does_not_act": 2,
    "test_a_killed_export_leaves_the_old_rows_or_the_new_and_its_retry_finishes": 2,
    "test_a_large_value_that_the_log_leaves_out_is_kept": 2,
    "test_a_load": 2,
    "test_a_long_transaction_is_applied_in_parts_and_committed_whole": 2,
    "test_a_new_partition_that_is_filled_copies_nothing": 2,
    "test_a_purged_or_reset_log_stops_the_stream_until_a_full_refresh": 2,
    "test_a_question_mark_in_a_url_is_a_glob_and_a_hash_is_part_of_a_name": 2,
    "test_a_rare_value_arrives_or_fails_naming_table_column_and_row": 2,
    "test_a_run_that_is_killed_while_it_follows_ddl_is_finished_by_the_next": 2,
    "test_a_second_writer_of_a_table_waits_for_the_lease": 2,
    "test_a_shaped_stream_follows_or_stops_and_loses_nothing": 2,
    "test_a_source_servers_error_is_not_quoted": 2,
    "test_a_standby_is_followed_only_if_it_has_the_checkpoint": 2,
    "test_a_stream_that_follows_the_log_follows_ddl_too": 2,
    "test_all_readers_see_one_snapshot_and_no_writer_of_the_source_is_killed": 2,
    "test_append_takes_keyless_inserts_and_stops_before_anything_else": 2,
    "test_cascades_arrive_whether_or_not_the_target_has_the_keys": 2,
    "test_cdc": 2,
    "test_each_policy_does_to_a_folder_what_it_does_to_a_table": 2,
    "test_every_type_is_equal_in_a_copy_and_found_when_changed": 2,
    "test_every_write_mode": 2,
    "test_evolve_follows_added_widened_and_dropped_columns": 2,
    "test_harmless_migrations_copy_nothing": 2,
    "test_histories_leave_wrong_rows_once_the_new_copy_is_switched_off": 2,
    "test_live_writes_raise_no_alarm_and_hide_no_difference": 2,
    "test_long_task_logs_progress_and_stopping_it_cancels_its_statement": 2,
    "test_max_seconds_bounds_a_run_and_max_lag_fails_it": 2,
    "test_no_bad_line_or_cell_is_quoted": 2,
    "test_no_definition_shows_a_value": 2,
    "test_no_logged_change_is_quoted": 2,
    "test_nor_does_it_act_in_a_copy": 2,
    "test_random_tables_differ_as_counting_says_whatever_fits_in_memory": 2,
    "test_rows_that_come_with_an_attached_partition_are_copied": 2,
    "test_sample_loads_and_refreshes": 2,
    "test_set_null_and_a_cascading_tree_arrive": 2,
    "test_soft_delete_gives_one_result_however_changes_fall_into_runs": 2,
    "test_soft_delete_stamps_a_row_until_it_comes_back": 2,
    "test_soft_deleted_rows_are_no_extras": 2,
    "test_terminal_shows_progress_and_a_signal_cancels_the_statement": 2,
    "test_the_binlog_is_safe_where_no_checksum_shows_the_damage": 2,
    "test_the_printed_statement_makes_a_table_fit": 2,
    "test_the_server_accepts_every_kind_of_statement_sometimes": 2,
    "test_the_target_ends_equal_without_a_copy": 2,
    "test_without_evolve_each_stop_gives_a_way_on": 2,
}


# Of the conformance and shaping cases on DuckDB, Delta and Iceberg, one in so many is run.
ANALYTIC_SHARE = 12


def left_to_the_soak(items):
    cases = {item.nodeid for item in items}
    left_out = {item for item in items if SOAK_ONLY.search(item.nodeid) or _is_spare_twin(item, cases)}
    analytic = set(filter(_is_analytic, items))
    left_out |= {item for item in analytic if _lot(item) % ANALYTIC_SHARE}
    by_test = defaultdict(list)
    for item in sorted(set(items) - analytic, key=_lot):
        if item not in left_out and item.originalname in SHARES and item.path.parent.name != "planner":
            by_test[item.function].append(item)
    for of_test in by_test.values():
        left_out |= set(of_test) - set(of_test[:: SHARES[of_test[0].originalname]])
    return left_out


def _lot(item):
    return zlib.crc32(item.nodeid.encode())


def _is_analytic(item):
    return item.path.parent.name in ("conformance", "shaping") and re.search(
        r"[\[-](duckdb|delta|iceberg)\b", item.name
    )


def _is_spare_twin(item, cases):
    """Of the cases that differ from another only in their engine, a share is run."""
    for own, usual, share in _twins(item):
        twin = re.sub(rf"(?<=[\[-]){own}(?=[\]-])", usual, item.nodeid)
        if twin != item.nodeid and twin in cases:
            return _lot(item) % share != 0
    return False


def _twins(item):
    """A part of a case's name, what its twin has there, and of how many such cases one is run."""
    if "every_type" in item.name or item.path.parent.name == "planner":
        return
    is_cdc = item.path.parent.name == "cdc"
    if platform.machine() != "x86_64":  # emulated, MySQL is ten times slower
        yield "mysql", "mariadb", 12 if is_cdc else 24
    yield "generic", "tuned", 10
    yield "plain", "tuned", 20
    if item.path.parent.name == "generic":
        yield "(postgres-postgres|mariadb-mariadb)-generic", "mariadb-postgres-standard", 3
    if is_cdc:
        yield "(postgres|mariadb)-(mariadb|sqlite)", r"\1-postgres", 3
