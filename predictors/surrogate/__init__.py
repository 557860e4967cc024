"""DCSim's outputs without DCSim, after Zhyla, "Performance Modeling of Distributed Computing".

`physics` estimates a batch's times by list scheduling, with constants from `calibration`. A network in `model` reads
`windows` of those estimates and corrects them. Only `model` loads torch.
"""
