import sys

from fixguard_cli.main import main

sys.exit(main())
