sed -i.bak 's/get_usr/get_user/g' *.py && rm *.bak
