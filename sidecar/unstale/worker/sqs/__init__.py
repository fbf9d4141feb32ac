"""The worker reads an SQS queue through this package."""
