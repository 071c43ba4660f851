import sys

from ctjax.cli import main

sys.exit(main())
