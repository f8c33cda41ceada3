from polytask.nn import MODELS
from polytask.nn.architectures.cls import CLS


@MODELS.register("cls0")
class CLS0(CLS):
    """CLS (Chen, Yu, Chen and Du 2022) with gates as in MMoE: out = g_k(x)_1 h_Q + g_k(x)_2 S_Q.

    The routing and the experts are those of `cls`, but every gate of every level and block reads the encoded
    input x. This is our reading of the paper's text, since its equations were not available.
    """

    gates_read_x = True
