"""Why a program fails: what the culprit did, where the error starts and grows, and the verdict."""
