import oarlock as paddle


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.scale = paddle.nn.Linear(16, 4), 0.5

    def forward(self, x):
        hidden = self.fc(x)
        return hidden.tanh() * self.scale


net = paddle.jit.to_static(Net())
x = paddle.ones([8, 16])
net(x)
net.scale = 2

explanation = paddle.jit.explain(net, x)
print(explanation)  # as text
explanation.save("net.html")  # as a page; explanation.html() gives it as a string
assert "`self.scale` was 0.5, and is now 2" in str(explanation)


net(x).sum().backward()  # captures and compiles, which would otherwise be most of the time

with paddle.jit.profile() as profile:
    for _ in range(100):
        net(x).sum().backward()

print(profile)  # the 25 slowest lines and kernels
profile.save_trace("trace.json")  # for ui.perfetto.dev or chrome://tracing
assert profile.kernels[0].calls == 100 and profile.lines[0].location.function == "forward"


from oarlock import profiler

with profiler.Profiler(scheduler=(2, 5), on_trace_ready=profiler.export_chrome_tracing("traces")) as timed:
    for _ in range(6):
        with profiler.RecordEvent("training"):
            net(x).sum().backward()
        timed.step(len(x))
    print(timed.step_info())  # the time of a step and of its wait for a DataLoader, and samples a second
timed.summary()
