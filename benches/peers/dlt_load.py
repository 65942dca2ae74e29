"""dlt on its Arrow path, loading by COPY: `dlt_load.py append|merge SOURCE DESTINATION`."""

import sys

import dlt
from dlt.sources.sql_database import sql_table

job, source, destination = sys.argv[1:]
# SQLAlchemy only reflects the schema, with the driver that dlt installs.
schema_url = source.replace("postgresql:", "postgresql+psycopg2:")
items = sql_table(schema_url, "items", backend="connectorx", backend_kwargs={"conn": source})
pipeline = dlt.pipeline("items", destination=dlt.destinations.postgres(destination), dataset_name="public")
pipeline.run(items, write_disposition="merge" if job == "merge" else "append", loader_file_format="csv")
