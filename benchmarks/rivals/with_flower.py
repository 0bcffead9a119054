"""FedAvg in Flower's simulator: `with_flower.py WORK WORKERS THREADS`.

Ray, which runs the workers, has code that asks cloud metadata addresses. So this refuses to start anywhere
but in a network namespace with loopback alone, and it turns the telemetry of both off.
"""

import os
import socket
import sys
import time

QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def main(path, workers, threads):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Flower runs only in a network namespace with loopback alone. Start it with peers.py.")
    os.environ.update(QUIET)

    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation
    from work import load, report, train

    client, server, ends = ClientApp(), ServerApp(), []
    vehicles = len(load(path).shards)

    @client.train()
    def local_step(message, context):
        work, vehicle = load(path), int(context.node_config["partition-id"])
        work.model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        train(work, vehicle, message.content["config"]["server-round"])
        update = {
            "arrays": ArrayRecord(work.model.state_dict()),
            "metrics": MetricRecord({"num-examples": len(work.shards[vehicle][1])}),
        }
        return Message(RecordDict(update), reply_to=message)

    @server.main()
    def rounds(grid, _):
        work = load(path)
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=vehicles, min_available_nodes=vehicles)
        result = strategy.start(
            grid,
            ArrayRecord(work.model.state_dict()),
            work.rounds,
            evaluate_fn=lambda *_: ends.append(time.perf_counter()),
        )
        work.model.load_state_dict(result.arrays.to_torch_state_dict())
        report(ends[1:], work.model, work)  # The first call comes before round 1.

    ray = {"num_cpus": workers * threads, "include_dashboard": False}
    resources = {"num_cpus": threads, "num_gpus": 0}
    run_simulation(server, client, vehicles, backend_config={"init_args": ray, "client_resources": resources})


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
