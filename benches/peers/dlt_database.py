"""dlt on its Arrow path, loading every table by COPY: `dlt_database.py SOURCE DESTINATION`."""

import sys

import dlt
from dlt.sources.sql_database import sql_database

source, destination = sys.argv[1:]
# SQLAlchemy only reflects the schema, with the driver that dlt installs.
schema_url = source.replace("postgresql:", "postgresql+psycopg2:")
tables = sql_database(schema_url, backend="connectorx", backend_kwargs={"conn": source})
pipeline = dlt.pipeline("database", destination=dlt.destinations.postgres(destination), dataset_name="public")
pipeline.run(tables, write_disposition="append", loader_file_format="csv")
