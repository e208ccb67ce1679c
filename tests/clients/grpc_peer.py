"""A gRPC server and client whose messages are plain bytes: `serve`, or `call TARGET METHOD WORD...`.

A client dials $DIAL in the target's place, puts $PREFIX before each method and shows $KEY, if these are set.
"""

import os
import queue
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def note(method: str, context: grpc.ServicerContext) -> str:
    """Says that a call arrived, and gives its credential."""
    print(method, flush=True)
    return str(dict(context.invocation_metadata()).get("authorization"))


def get(request: bytes, context: grpc.ServicerContext) -> bytes:
    """Echoes the credential in every place that there is."""
    shown = note("Get", context)
    if request == b"gzip":
        context.set_compression(grpc.Compression.Gzip)
    context.set_trailing_metadata((("seen", shown), ("seen-bin", shown.encode())))
    return (shown * 50).encode()


def put(request: bytes, context: grpc.ServicerContext) -> bytes:
    shown = note("Put", context)
    if request.isupper():
        context.send_initial_metadata(())
        context.abort(grpc.StatusCode[request.decode()], f"not for {shown}")
    return request


def count(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    note("Count", context)
    return (b"%d" % number for number in range(int(request)))


def chat(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
    note("Chat", context)
    return requests


def serve() -> None:
    server = grpc.server(ThreadPoolExecutor())
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Get": grpc.unary_unary_rpc_method_handler(get),
        "Put": grpc.unary_unary_rpc_method_handler(put),
        "Drop": grpc.unary_unary_rpc_method_handler(put),
        "Count": grpc.unary_stream_rpc_method_handler(count),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.Store", handlers)])
    pair = (Path("server.key").read_bytes(), Path("server.pem").read_bytes())
    secure = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    plain = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(secure, plain, flush=True)
    server.wait_for_termination()


def same(message: bytes) -> bytes:
    return message


def converse(channel: grpc.Channel, words: list[bytes]) -> None:
    """Each word is sent only once the last has come back. After `stay`, it only listens."""
    outbox: queue.Queue[bytes | None] = queue.Queue()
    answers = channel.stream_stream("/t.Store/Chat", same, same)(iter(outbox.get, None))
    for word in words:
        outbox.put(word)
        print(next(answers).decode())
    if words[-1] != b"stay":
        outbox.put(None)
    print(len(list(answers)), "more")


def call(target: str, method: str, words: list[bytes]) -> None:
    address = os.environ.get("DIAL", target)
    options = [("grpc.default_authority", target)]
    if target.endswith(":80"):
        channel = grpc.insecure_channel(address, options)
    else:
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(), options)
    path = f"{os.environ.get('PREFIX', '')}/t.Store/{method}"
    if method == "Chat":
        converse(channel, words)
    elif method == "Count":
        print(b" ".join(channel.unary_stream(path, same, same)(words[0])).decode())
    else:
        keys = tuple(("idempotency-key", key.decode()) for key in words[1:])
        if "KEY" in os.environ:
            keys += (("x-api-key", os.environ["KEY"]),)
        answer, ending = channel.unary_unary(path, same, same).with_call(words[0], metadata=keys)
        print(answer.decode(), *(value for _, value in ending.trailing_metadata()))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        try:
            call(sys.argv[2], sys.argv[3], [word.encode() for word in sys.argv[4:]])
        except grpc.RpcError as error:
            print(error.code().name, error.details())
