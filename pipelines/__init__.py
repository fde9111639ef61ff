"""Cutting a command's work into Beam jobs, and launching them. Nothing here is public.

The *launcher* is the process that runs the command. It submits the jobs, and the workers run them.
"""
