"""Redis storage. Give `Limiter` a `redis://`, `rediss://` or `unix://` URL, or a client."""
