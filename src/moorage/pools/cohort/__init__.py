"""Quota, and the loans between the pools of a cohort."""
