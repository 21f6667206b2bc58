# Cross-compiles the core, with the flags that setup.py gives GCC. The file that it makes has the
# platform in its name, so it lies beside this machine's own.
NATIVE := arrayproto/common/native
OBJECTS := $(patsubst $(NATIVE)/%.c,$(FOLDER)/objects/%.o,$(wildcard $(NATIVE)/*.c $(NATIVE)/*/*.c))

arrayproto/common/_native.$(SUFFIX): $(OBJECTS)
	$(CC) -shared $^ $(LDFLAGS) -o $@

$(FOLDER)/objects/%.o: $(NATIVE)/%.c $(wildcard $(NATIVE)/*.h $(NATIVE)/*/*.h)
	mkdir -p $(@D)
	$(CC) -std=c11 -O3 -fvisibility=hidden -fno-tree-vectorize -fwrapv -DNDEBUG -Wall -Werror \
		$(CFLAGS) -c $< -o $@
