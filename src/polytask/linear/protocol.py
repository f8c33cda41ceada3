"""What scikit-learn asks of an estimator. scikit-learn is imported only in the methods that it alone calls."""

import copy
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from polytask.core.errors import PolytaskError, suggest

# True takes the metadata, False leaves it, None refuses it, and a string takes the metadata of that name.
Request = bool | str | None


@dataclass(kw_only=True, eq=False)
class Estimator:
    """A dataclass whose fields are its parameters.

    Under metadata routing every method takes `task` without being asked to, since no row has a meaning without it.
    `sample_weight` must be requested, as with scikit-learn's own estimators.
    """

    is_classifier: ClassVar[bool] = False
    _requests: ClassVar[dict[str, dict[str, Request]]] = {
        "fit": {"task": True, "sample_weight": None},
        "score": {"task": True, "sample_weight": None},
        "predict": {"task": True},
        "predict_proba": {"task": True},
    }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        for key, value in settings.items():
            if key not in self.get_params():
                raise PolytaskError(f"Unknown setting {key!r}. {suggest(key, self.get_params())}")
            setattr(self, key, value)
        return self

    def fresh(self) -> Self:
        """An unfitted copy."""
        unfitted = type(self)(**copy.deepcopy(self.get_params()))
        vars(unfitted)["_requests"] = self._requests
        return unfitted

    def set_fit_request(self, **requests: Request) -> Self:
        """Which of `task` and `sample_weight` scikit-learn's metadata routing hands to `fit`."""
        return self._request("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """Which of `task` and `sample_weight` scikit-learn's metadata routing hands to `score`."""
        return self._request("score", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """Whether scikit-learn's metadata routing hands `task` to `predict`."""
        return self._request("predict", requests)

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        known = self._requests[method]
        for name in requests.keys() - known.keys():
            raise PolytaskError(f"{method} takes no {name!r}. {suggest(name, known)}")
        vars(self)["_requests"] = self._requests | {method: known | requests}
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        for method, requests in self._requests.items():
            for name, request in requests.items():
                getattr(routing, method).add_request(param=name, alias=request)
        return routing

    def __sklearn_clone__(self) -> Self:
        return self.fresh()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        inputs = InputTags(sparse=True)
        if self.is_classifier:
            return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs)
        targets = TargetTags(required=True, multi_output=True)
        return Tags("regressor", targets, regressor_tags=RegressorTags(), input_tags=inputs)
