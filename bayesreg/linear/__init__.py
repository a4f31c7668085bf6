"""One decomposition, and the frequentist closed forms that follow from it."""
