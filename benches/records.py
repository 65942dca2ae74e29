"""Records for an integration table, and the workload that tests a script on all of them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cases import Case, Workload
from environment import PEERS_DIRECTORY, Environment
from ferryline import ApiClient, Build
from measure import Measurement, assert_equal, measure_command, measure_process
from tables import Table, build_random_sql

RECORD_COUNT = 500_000
FIELDS = {"fahrenheit": "FLOAT", "label": "TEXT", "alarm": "BOOLEAN"}
SCRIPT = """const { celsius, site, battery } = record.source_payload
record.fahrenheit = celsius * 1.8 + 32
record.label = site.toUpperCase()
record.alarm = battery < 10"""
SCRIPT_AS_SQL = """(source_payload->>'celsius')::float8 * 1.8 + 32, upper(source_payload->>'site'),
    (source_payload->>'battery')::int < 10"""
PAYLOAD_SQL = f"""jsonb_build_object(
    'serial', n, 'device', md5(n::text), 'site', 'site-' || {build_random_sql(1, 500)},
    'celsius', {build_random_sql(2, 400)} / 8::float8, 'battery', {build_random_sql(3, 100)},
    'position', jsonb_build_object('x', {build_random_sql(4, 9000)}, 'y', {build_random_sql(5, 9000)}),
    'tags', jsonb_build_array('indoor', 'calibrated'), 'note', md5(n || 'a') || md5(n || 'b'))::json"""


def generate_records(env: Environment, unscaled_count: int = RECORD_COUNT) -> tuple[int, Path]:
    """Writes payloads of about 250 bytes to the source table `records` and to a file. Returns their count and file."""
    columns = {
        "id": ("bigint", "n"),
        "create_ts": ("timestamptz", "'2024-01-01'"),
        "source_payload": ("json", PAYLOAD_SQL),
    }
    table = Table(columns, env.scale_count(unscaled_count), name="records")
    file = env.directory / "records.jsonl"
    export = f"\\copy (SELECT source_payload FROM records ORDER BY id) TO '{file}'"
    env.ensure_fixture("source", table.build_populate_sql(), export)
    return table.row_count, file


def create_integration_table(server: ApiClient) -> None:
    table = {"name": "records", "fields": [{"name": name, "type": field_type} for name, field_type in FIELDS.items()]}
    server.execute("mutation table($i: IntegrationTableInput!) { createIntegrationTable(input: $i) { name } }", i=table)


def assert_record_count(server: ApiClient, expected_count: int, in_test_table: bool = False) -> None:
    """Checks the number of records, and the serial number in the payload of the last one."""
    id_filter = '{ field: "id", operator: EQ, value: $id }'
    selection = f"recordCount records(filters: [{id_filter}]) {{ nodes {{ sourcePayload }} }}"
    if in_test_table:
        selection = f"testTable {{ {selection} }}"
    query = f"query last($id: JSON) {{ describeIntegrationTables {{ {selection} }} }}"
    [table] = server.execute(query, id=expected_count)
    if in_test_table:
        table = table["testTable"]
    assert_equal("record count", table["recordCount"], expected_count)
    assert_equal("last serial number", table["records"]["nodes"][0]["sourcePayload"]["serial"], expected_count)


def create_script_cases(env: Environment) -> Iterator[Case]:
    record_count, file = generate_records(env)
    expected_digest = env.compute_digest("source", f"SELECT id, source_payload::jsonb, {SCRIPT_AS_SQL} FROM records")

    def assert_transformed(database: str, table: str) -> None:
        digest = env.compute_digest(database, f"SELECT id, source_payload::jsonb, {', '.join(FIELDS)} FROM {table}")
        assert_equal("digest of the tested records", digest, expected_digest)

    def measure_build(build: Build, on_postgres: bool) -> Measurement:
        mutation = """mutation($code: String!) { testIntegrationTableTransformSteps(
            tableName: "records", testTransformScope: ALL_RECORDS,
            transformSteps: [{ transformStepMethod: JAVASCRIPT, code: $code }]) { run { id } } }"""
        with build.start(on_postgres=on_postgres) as server:
            create_integration_table(server)
            server.upload_records("records", file)
            if on_postgres:
                env.vacuum_and_checkpoint("catalog")
            with measure_process(server.pid) as measurement:
                counts = server.wait_for_run(server.execute(mutation, code=SCRIPT)["run"])
            assert_equal("records read and rejected", (counts["read"], counts["rejected"]), (record_count, 0))
            assert_record_count(server, record_count, in_test_table=True)
        if on_postgres:
            # Paging through the API would take far longer than the test. Only test tables are unlogged.
            find_unlogged = "SELECT oid::regclass FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'"
            assert_transformed("catalog", env.execute_sql("catalog", find_unlogged))
        return measurement

    def measure_node(program: str) -> Measurement:
        env.recreate_database("destination", template="source")
        measurement = measure_command("node", PEERS_DIRECTORY / program, env.get_url("destination"), SCRIPT)
        assert_transformed("destination", "tested")
        return measurement

    title = f"Test a script on {record_count:,} records"
    yield Case(
        title,
        partial(measure_build, on_postgres=True),
        {"node": partial(measure_node, "plain-node.js"), "node-red": partial(measure_node, "node-red.js")},
    )
    yield Case(f"{title}, on SQLite", partial(measure_build, on_postgres=False))


WORKLOADS: dict[str, Workload] = {"script": create_script_cases}
