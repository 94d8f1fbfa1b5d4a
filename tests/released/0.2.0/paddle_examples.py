import oarlock.compat

oarlock.compat.install()

import paddle
import paddle.nn.functional as F

assert F is oarlock.nn.functional and paddle.__version__ == "3.3.1"
print(F.relu(paddle.to_tensor([-1.0, 2.0])))
