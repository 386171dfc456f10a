"""The `plan` workflow: find the study size that reaches a target."""
