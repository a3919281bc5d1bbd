from tests.support.aws import aws, no_account  # noqa: F401
