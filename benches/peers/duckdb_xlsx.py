"""DuckDB's `excel` extension: `duckdb_xlsx.py FILE DESTINATION`. See `duckdb-xlsx-requirements.txt` for its release."""

import os
import sys
from importlib import import_module
from pathlib import Path

file, destination = sys.argv[1:]
packages = Path(os.environ["DUCKDB_XLSX_PACKAGES"])
sys.path.insert(0, str(packages))
connection = import_module("duckdb").connect(
    config={"preserve_insertion_order": False, "autoinstall_known_extensions": False}
)
for extension in packages.glob("duckdb_extension_*/**/*.duckdb_extension"):
    connection.sql(f"LOAD '{extension}'")
connection.sql(f"ATTACH '{destination}' AS destination (TYPE postgres)")
connection.sql(f"INSERT INTO destination.items FROM read_xlsx('{file}')")
