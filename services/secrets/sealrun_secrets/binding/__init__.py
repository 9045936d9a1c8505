"""Hands a run its secrets and connections: the only way by which a value leaves this service.

A bind has three parts. The policy decides which entries of the catalog the run gets, the audit trail records
that decision, and then each entry's source fetches its value.
"""
