"""Schedules as data, and the emitters that write them."""
