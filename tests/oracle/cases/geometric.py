"""Message passing on graphs."""

import paddle
from paddle import geometric as G

from oracle import Cases, array, integers, normal, positive

cases = Cases(atol=1e-5)
SOURCES, TARGETS = array([0, 1, 2, 0, 3]), array([1, 2, 1, 0, 1])
NODES = normal(4, 2, 3)

for how in ("sum", "mean", "max", "min"):
    segment = getattr(G, f"segment_{how}")
    cases.add(f"segment_{how}", segment, normal(5, 3), array([1, 1, 3, 3, 3], dtype="int32"))
    cases.add(f"segment_{how}_integers", segment, array([-4, -1, 2, 5]), array([0, 0, 2, 2]))
    cases.add(f"u_{how}", G.send_u_recv, NODES, SOURCES, TARGETS, how)
    cases.add(f"u_{how}_sized", G.send_u_recv, normal(4), SOURCES, TARGETS, how, 3)
    cases.add(f"ue_{how}", G.send_ue_recv, NODES, normal(5, 3), SOURCES, TARGETS, "mul", how, 6)
for message in ("add", "sub", "mul", "div"):
    cases.add(f"ue_{message}_vectors", G.send_ue_recv, normal(4), positive(5), SOURCES, TARGETS, message)
    cases.add(f"uv_{message}", G.send_uv, NODES, positive(3, 2, 1), SOURCES, TARGETS, message)

cases.add(
    "size_as_tensor",
    lambda x, s, t: G.send_u_recv(x, s, t, out_size=paddle.max(t) + 1),
    NODES,
    SOURCES,
    TARGETS,
)
cases.add("bad_reduction", G.send_u_recv, NODES, SOURCES, TARGETS, "prod", raises=ValueError, match="prod")
cases.add("bad_message", G.send_uv, NODES, NODES, SOURCES, TARGETS, "pow", raises=ValueError, match="pow")
cases.add("too_few_targets", G.send_u_recv, NODES, SOURCES, integers(2), raises=ValueError, match="2 entries")
