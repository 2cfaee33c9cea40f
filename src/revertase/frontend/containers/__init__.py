"""Lists and dictionaries, lowered so that the passes can see their items.

Importing this package registers its substitutes with the private target.
"""

from revertase.frontend.containers import typed_dict, typed_list
from revertase.frontend.containers.runtime import install_runtime

install_runtime()
typed_list.register()
typed_dict.register()
