"""Run by monitor.store.migrate, which hands over a connection inside its own transaction."""

from alembic import context

from monitor.store.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
