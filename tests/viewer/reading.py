"""What a reader sees on the page."""

from playwright.async_api import expect


async def texts(page, selector):
    return await page.locator(selector).all_text_contents()


async def facts(page, selector):
    return dict(zip(await texts(page, f"{selector} dt"), await texts(page, f"{selector} dd"), strict=True))


async def listed(page, expected):
    await expect(page.locator(".episodes td.id")).to_have_text(expected)


async def expect_unobscured(locator):
    """In the window, and not under the controls or the inspector."""
    await expect(locator).to_be_in_viewport()
    assert await locator.evaluate(
        """async (element) => {
            for (let frame = 0; frame < 5; frame++) await new Promise(requestAnimationFrame);
            const box = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
        }"""
    )


async def pasted(page):
    """The clipboard, read as a user would: by pasting into a field."""
    await page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    await page.locator("#pasted").press("ControlOrMeta+v")
    return await page.locator("#pasted").evaluate("(field) => (field.remove(), field.value)")
