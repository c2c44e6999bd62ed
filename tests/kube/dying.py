"""The real command line, killed at one write:  dying.py before|after METHOD TEXT ARGUMENTS...

It dies at the first call with that method whose path or body holds the text, counting from the
time at which the file named by $ARMED exists.
"""

import json
import os
import signal
import sys

from rackslice._cli import main
from rackslice._kube.client.api import Api

when, fatal_method, text = sys.argv[1:4]
del sys.argv[1:4]
real_call = Api.call


def call(self, method, path, body=None, **options):
    fatal = method == fatal_method and text in path + json.dumps(body)
    fatal = fatal and os.path.exists(os.environ["ARMED"])
    if fatal and when == "before":
        os.kill(os.getpid(), signal.SIGKILL)
    answer = real_call(self, method, path, body, **options)
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return answer


Api.call = call
main()
