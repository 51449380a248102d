"""The Python state that a recording depends on, and the effects that a replay would leave out.

watch          one call: what it could read, and what it did besides computing
reach, kinds   the search for all that a function can reach, and where that search ends
snapshot       a copy of what was found, which `comparing` tests before each replay
tripwires      what was really used, where watching everything would cost too much
"""
