"""The only place to declare an intended change to a released field. Added fields need no entry."""

# Path from samples/fields-1.txt (or `format.table`, `format.table.*.column`) -> name of the test in
# this directory that proves its data is migrated. An entry also covers every path below it.
#   "state.snapshots.*.snapshot.fingerprints": "test_fingerprints_are_migrated",
MIGRATED_FIELDS = {
    "state.snapshots.*.snapshot.*answering.deployments": "test_repointing_after_upgrade_pages",
    "state.snapshots.*.snapshot.*answering.now": "test_stored_findings_can_be_accepted",
    "state.snapshots.*.snapshot.rerouting.names": "test_migrated_finding_closes",
    "state.snapshots.*.snapshot.rerouting.answers_as": "test_migrated_finding_closes",
    "state.snapshots.*.snapshot.requested.names": "test_migrated_finding_closes",
    "state.snapshots.*.snapshot.*shape.independence.turns": "test_open_conversations_raise_nothing",
    "state.installation": "test_key_moves_to_a_private_file_and_leaves_no_trace",
}

# `index:released name` -> `index:current name`. An array_like struct stores no field names, so a
# rename is safe, but only the names show that two fields of one type have not been reordered.
#   "0:call": "0:call_index",
RENAMED_ARRAY_FIELDS = {
    "0:seen": "0:observation",
    "1:alarms_per_second": "1:alarm_rate",
}
