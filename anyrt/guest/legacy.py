"""A trace with no time zone in its header replays, and resumes, by the rules that recorded it.

Local time is then the fixed offset of the latest `time.now`, ISO text with no offset is UTC,
`zoneinfo` cannot be imported, and `print` ignores `sep` and `end`.
"""

active = False
