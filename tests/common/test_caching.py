from arrayproto.common.caching import cached_attribute


def test_the_first_value_stays_if_it_is_computed_again_meanwhile():
    seen = []

    class Holder:
        is_interrupted = False

        @cached_attribute
        def table(self):
            if not self.is_interrupted:
                self.is_interrupted = True
                seen.append(self.table)
            return object()

    holder = Holder()
    assert holder.table is seen[0]
    assert holder.table is seen[0]
