"""dlt on its Arrow path, loading a workbook or a directory of CSV files by COPY: `dlt_files.py PATH DESTINATION`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import dlt
import pyarrow
import pyarrow.csv
from python_calamine import CalamineWorkbook


def read_tables(path: Path) -> Iterator[pyarrow.Table]:
    if path.is_dir():
        yield from (pyarrow.csv.read_csv(file) for file in sorted(path.iterdir()))
        return
    # dlt has no reader of its own for workbooks. This one returns an empty cell as empty text.
    names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
    columns = [[None if value == "" else value for value in column] for column in zip(*rows, strict=True)]
    for column in columns:
        # It returns a timestamp at midnight as a date, which Arrow cannot mix with timestamps.
        if len({type(value) for value in column if value is not None}) > 1:
            column[:] = [None if value is None else str(value) for value in column]
    yield pyarrow.table(columns, names=names)


path, destination = sys.argv[1:]
pipeline = dlt.pipeline("files", destination=dlt.destinations.postgres(destination), dataset_name="public")
pipeline.run(read_tables(Path(path)), table_name="items", write_disposition="append", loader_file_format="csv")
