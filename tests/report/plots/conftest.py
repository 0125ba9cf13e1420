from tests.explain.conftest import markup_csv, small_csv  # noqa: F401
