from polytask.objectives.gradients.base import GRADIENTS, Aggregator, from_torchjd


@GRADIENTS.register("random")
def random_weights() -> Aggregator:
    """Takes sum_k w_k g_k, with w = softmax(z) and z ~ N(0, I) drawn at every step (RGW, Lin et al. 2022).

    Unlike `weighting=random`, it leaves the tasks' own parameters their whole gradients.
    """
    return from_torchjd("Random")
