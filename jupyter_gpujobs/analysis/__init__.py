"""What code reads, binds, changes and calls; the record of what it did; and a job's plan.

`syntax`, `code` and `effects` read text. `snapshots`, `generators` and `files` observe a statement
for `record`. `notebook` puts the record in order, `flow` follows values through it, and `plan` chooses
what runs again. `landing`, `places`, `uses` and `replicates` say what each axis means.
"""
