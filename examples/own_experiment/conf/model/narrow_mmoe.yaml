# polytask's model/mmoe.yaml, with three keys changed.
defaults:
  - mmoe
  - _self_

experts: 3
hidden: ["${width}"]
tower: ["${width}"]
