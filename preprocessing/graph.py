"""The Beam graph. Its elements name Arrow batches in the scratch folder, so no runner holds the log."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from preprocessing import storage
from preprocessing.cores import find_rare_items, trim_shard
from preprocessing.errors import InputError
from preprocessing.finishing import finish
from preprocessing.job import Job
from preprocessing.ordering import order_shard, plan_shards
from preprocessing.reading import cut_file, read_block
from preprocessing.writing import take_census, write_shard

Step = Callable[[Any, Job], Iterable[Any]]


def build(pipeline: beam.Pipeline, files: list[str], job: Job) -> beam.PCollection:
    return (
        pipeline
        | "ListFiles" >> beam.Create(files, reshuffle=False)
        | "CutIntoBlocks" >> Each(cut_file, job)
        | "ReadAndSpillByUser" >> Each(read_block, job)
        | "PlanShards" >> Together(plan_shards, job)
        | "OrderHistories" >> Each(order_shard, job)
        | "FindRareItems" >> Together(find_rare_items, job)
        | "DropRareUsersAndItems" >> Each(trim_shard, job)
        | "NumberAndSplit" >> Together(take_census, job)
        | "WriteRecords" >> Each(write_shard, job)
        | "Finish" >> Together(finish, job)
    )


class Together(beam.PTransform):
    """Runs a step once, on the list of all elements."""

    def __init__(self, step: Step, job: Job) -> None:
        self.run = beam.ParDo(_Run(step, job))

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.combiners.ToList() | self.run


class Each(Together):
    """Runs a step on each element, spread over the workers."""

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.Reshuffle() | self.run


class _Run(beam.DoFn):
    def __init__(self, step: Step, job: Job) -> None:
        self.step, self.job = step, job

    def process(self, element: Any) -> Iterator[Any]:
        try:
            yield from self.step(element, self.job)
        except InputError as error:
            # Runners wrap exceptions, each in its own way, so the message travels as a file.
            storage.write(self.job.new_file("errors"), str(error).encode())
            raise
