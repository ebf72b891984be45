"""The yardstick for `prepare`: Polars only reads, encodes, sorts, groups and writes.

python benchmarks/prepare_polars.py LOG OUT.parquet
"""

import sys

import polars as pl

if __name__ == "__main__":
    ids = {name: pl.Categorical(pl.Categories(name)) for name in ("user_id", "item_id")}
    (
        pl.scan_csv(sys.argv[1])
        .with_columns(pl.col(name).cast(kind).to_physical() for name, kind in ids.items())
        .sort("user_id", "timestamp")
        .group_by("user_id", maintain_order=True)
        .agg("item_id", "timestamp")
        .collect()
        .write_parquet(sys.argv[2])
    )
