"""Launchers, ranks, the communication between their hosts, and the watchdog."""
