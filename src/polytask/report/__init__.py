"""Pictures and pages of what a run or a comparison found."""
