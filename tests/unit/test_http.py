"""The sidecar's port, with a worker that has neither Kafka nor Redis."""

import socket
from contextlib import ExitStack

from stack.daemons import UNSTALE, Daemon, eventually
from stack.ports import HOST, unused_ports

FILES = 128


def test_livez_answers_beside_more_silent_clients_than_the_process_may_have_files(tmp_path):
    nobody = f"{HOST}:{unused_ports(1)[0]}"
    settings = {"UNSTALE_KAFKA": nobody, "UNSTALE_REDIS_URL": f"redis://{nobody}"}
    limited = ["sh", "-c", f'ulimit -n {FILES} && exec "$@"', "sh"]
    worker = Daemon([*limited, *UNSTALE, "worker"], settings, tmp_path)
    with ExitStack() as stack:
        stack.callback(worker.kill)
        eventually(lambda: worker.status("/livez") == 200)
        port = int(worker.logged("started")[0]["listen"].rpartition(":")[2])
        for _ in range(FILES + 30):
            stack.enter_context(socket.create_connection((HOST, port)))
        assert worker.status("/livez") == 200
