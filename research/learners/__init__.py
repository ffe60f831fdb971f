"""The `Learner` protocol, then one method a file.

`@STAGES.register` lets another learner train on a method's `features`, by `after=NAME`.
"""

from research.config.keys import Parts

STAGES = Parts("research.learners", optional=True)
