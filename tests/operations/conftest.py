from services.postgres import postgres, postgres_server  # noqa: F401
