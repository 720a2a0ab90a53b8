"""SQLite storage. Give `Limiter` a URL such as `sqlite:///limits.db`."""
