"""Requests to an integration table, on both catalogs: uploads, single inserts and the record scopes of a test."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cases import Case, Workload, create_sequential_cases
from environment import Environment
from ferryline import ApiClient, Json
from measure import Measurement, assert_equal, measure_operations, measure_process
from records import FIELDS, SCRIPT, SCRIPT_AS_SQL, assert_record_count, create_integration_table, generate_records
from reference_server import Implementation, ReferenceServer

INSERT_COUNT = 2000
REPEAT_COUNT = 100
BATCH_SIZE = 100


class Request(NamedTuple):
    query: str
    variables: Json
    expected: object


def create_cases_for_both_catalogs(
    env: Environment, titles: list[str], measure_steps: Callable[[ApiClient], Iterator[Measurement]]
) -> Iterator[Case]:
    def measure(on_postgres: bool, implementation: Implementation) -> Iterator[Measurement]:
        with implementation.start(on_postgres=on_postgres) as server:
            create_integration_table(server)
            yield from measure_steps(server)

    for catalog_name, on_postgres in (("SQLite", False), ("PostgreSQL", True)):
        yield from create_sequential_cases(
            [f"{title}, on {catalog_name}" for title in titles],
            partial(measure, on_postgres),
            partial(measure, on_postgres, ReferenceServer(env, "records.js")),
        )


def measure_upload(server: ApiClient, record_count: int, file: Path) -> Measurement:
    with measure_process(server.pid) as measurement:
        response = server.upload_records("records", file)
    assert_equal("response", response, {"inserted": record_count, "errorCount": 0})
    assert_record_count(server, record_count)
    return measurement


def create_upload_cases(env: Environment) -> Iterator[Case]:
    record_count, file = generate_records(env)

    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        yield measure_upload(server, record_count, file)

    return create_cases_for_both_catalogs(env, [f"Upload {record_count:,} records"], measure_steps)


def create_single_insert_cases(env: Environment) -> Iterator[Case]:
    record_count, file = generate_records(env, INSERT_COUNT)
    payloads = [json.loads(line) for line in file.read_text().splitlines()]
    mutation = """mutation insert($payload: JSON) {
        insertRecords(tableName: "records", records: [{ sourcePayload: $payload }]) { ids errorCount } }"""

    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        def insert_record(payload: Json) -> None:
            response = server.execute(mutation, payload=payload)
            assert_equal("response", response, {"ids": [payload["serial"]], "errorCount": 0})

        yield measure_operations(server.pid, payloads, insert_record)
        assert_record_count(server, record_count)

    return create_cases_for_both_catalogs(env, [f"Insert {record_count:,} records, one per request"], measure_steps)


def create_record_scope_cases(env: Environment) -> Iterator[Case]:
    record_count, file = generate_records(env)
    test_mutation = """mutation test($scope: TestTransformScope!, $ids: [Long!], $code: String!) {
        testIntegrationTableTransformSteps(tableName: "records", testTransformScope: $scope, ids: $ids,
            transformSteps: [{ transformStepMethod: JAVASCRIPT, code: $code }]) {
            records { recordAfterBeingTransformed { sourcePayload fields } } } }"""
    page_query = """query page($id: JSON, $first: Int) { describeIntegrationTables {
        records(filters: [{ field: "id", operator: GT, value: $id }], first: $first) { nodes { sourcePayload } } } }"""

    def compute_expected_records(ids: list[int]) -> list[Json]:
        query = f"SELECT json_build_array(source_payload, {SCRIPT_AS_SQL}) FROM records WHERE id = ANY (array{ids})"
        rows = map(json.loads, env.execute_sql("source", f"{query} ORDER BY id").splitlines())
        return [{"sourcePayload": row[0], "fields": dict(zip(FIELDS, row[1:], strict=True))} for row in rows]

    def build_test_request(scope: str, ids: list[int]) -> Request:
        variables = {"scope": scope, "code": SCRIPT, "ids": ids if scope == "SPECIFIC_RECORDS" else None}
        records = [{"recordAfterBeingTransformed": record} for record in compute_expected_records(ids)]
        return Request(test_mutation, variables, {"records": records})

    all_ids = range(1, record_count + 1)
    sampled_ids = list(all_ids[:: max(1, record_count // BATCH_SIZE)][:BATCH_SIZE])
    last_ids = list(all_ids[-BATCH_SIZE:])
    last_nodes = [{"sourcePayload": record["sourcePayload"]} for record in compute_expected_records(last_ids)]
    page_variables = {"id": last_ids[0] - 1, "first": BATCH_SIZE}
    requests = {
        "Test a script on the first": build_test_request("FIRST_RECORD", [1]),
        "Test a script on the last": build_test_request("LAST_RECORD", [record_count]),
        f"Test a script on {len(sampled_ids)}": build_test_request("SPECIFIC_RECORDS", sampled_ids),
        f"List the last {len(last_ids)}": Request(page_query, page_variables, [{"records": {"nodes": last_nodes}}]),
    }

    def measure_steps(server: ApiClient) -> Iterator[Measurement]:
        def send_request(request: Request) -> None:
            assert_equal("response", server.execute(request.query, **request.variables), request.expected)

        measure_upload(server, record_count, file)
        for request in requests.values():
            # The first request warms up the server.
            send_request(request)
            yield measure_operations(server.pid, [request] * REPEAT_COUNT, send_request)

    titles = [f"{title} of {record_count:,} records" for title in requests]
    return create_cases_for_both_catalogs(env, titles, measure_steps)


WORKLOADS: dict[str, Workload] = {
    "upload": create_upload_cases,
    "record-scopes": create_record_scope_cases,
    "single-inserts": create_single_insert_cases,
}
