"""From raw event logs to a dataset of TFRecords, on Apache Beam. The entry point is `prepare`."""
