"""The language of filters and aggregation pipelines, for records and for traces. No I/O."""
