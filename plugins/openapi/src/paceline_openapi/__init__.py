"""Limits from an OpenAPI document. It is used through `[openapi]` and the `paceline` command."""
