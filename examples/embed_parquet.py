"""Embeds the texts of a Parquet data set with MiniLM, on all of Ray's GPUs, or else on CPUs."""

import argparse
import os
from typing import Any

import ray
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import roost.ray
import semantic_search

BATCH_SIZE = 64

# The other machines of a cluster do not have that file, so its functions travel with the job.
ray.cloudpickle.register_pickle_by_value(semantic_search)


class Embedder(roost.ray.Predictor):
    """Ray makes one for each worker, which downloads the model unless its machine has it."""

    def __init__(self, column: str) -> None:
        super().__init__(hf_hub_download(semantic_search.MODEL, "onnx/model.onnx"))
        self.column = column
        self.tokenizer = Tokenizer.from_file(
            hf_hub_download(semantic_search.MODEL, "tokenizer.json")
        )
        self.tokenizer.enable_padding()

    def __call__(self, batch: Any) -> dict[str, NDArray[Any]]:
        texts = [text or "" for text in batch[self.column]]
        return {**batch, "embedding": semantic_search.embed(self.session, self.tokenizer, texts)}


def embed_dataset(
    dataset: Any, column: str, workers: int | None, embedder: type[Embedder] = Embedder
) -> Any:
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    workers = workers or gpus or 2
    # Reading and writing need a CPU that no worker holds.
    cpus = (resources["CPU"] - 1) / workers
    return dataset.map_batches(
        embedder,
        fn_constructor_args=[column],
        batch_size=BATCH_SIZE,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=min(1, gpus / workers),
        num_cpus=min(cpus, 1) if gpus or cpus < 1 else int(cpus),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Parquet file or folder, or its URL")
    parser.add_argument("destination", help='a new folder for the same rows, with an "embedding"')
    parser.add_argument("--column", default="text", help="the one to embed (default: text)")
    parser.add_argument("--workers", type=int, help="(default: one for each GPU, or else 2)")
    parser.add_argument("--address", help="of a Ray cluster (default: start a local Ray)")
    args = parser.parse_args()
    source, destination = (
        path if "://" in path else os.path.abspath(path) for path in (args.source, args.destination)
    )

    roost.ray.init(args.address)
    dataset = ray.data.read_parquet(source)
    if args.column not in dataset.columns():
        parser.error(f'there is no column "{args.column}" among {dataset.columns()}')
    # Ray Data draws the progress bar.
    embed_dataset(dataset, args.column, args.workers).write_parquet(destination, mode="error")
    print(f"Wrote {destination}")


if __name__ == "__main__":
    main()
