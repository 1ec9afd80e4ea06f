from reports import charts, charts_only_on_request  # noqa: F401
